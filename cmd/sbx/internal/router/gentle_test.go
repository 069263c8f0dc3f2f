package router

import (
	"errors"
	"io"
	"net"
	"testing"
)

func TestAConnectionWithUnreadBytesEndsWithoutAReset(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, undialed := net.Dial("tcp", listener.Addr().String())
	server, err := gentleListener{listener}.Accept()
	if err := errors.Join(undialed, err); err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, unsent := client.Write([]byte("ab"))
	_, unread := server.Read(make([]byte, 1))
	_, unanswered := server.Write([]byte("reply"))
	if err := errors.Join(unsent, unread, unanswered, server.Close()); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(client); string(got) != "reply" || err != nil {
		t.Errorf("the client read %q, %v", got, err)
	}
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read after the close gave %v", err)
	}
}
