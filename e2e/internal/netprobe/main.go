// Command netprobe is the servers and the client that the tests of forwards need inside a guest.
//
//	netprobe echo NETWORK ADDRESS   echoes, and says "bye" after the end of the input
//	netprobe mute NETWORK ADDRESS   neither answers nor closes
//	netprobe web NETWORK ADDRESS    describes each request, and echoes on the WebSocket /ws
//	netprobe dial NETWORK ADDRESS   joins stdin and stdout to a socket
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"

	"golang.org/x/net/websocket"
)

func main() {
	mode, network, address := os.Args[1], os.Args[2], os.Args[3]
	if mode == "dial" {
		dial(network, address)
		return
	}
	listener, err := net.Listen(network, address)
	must(err)
	fmt.Println("listening")
	if mode == "web" {
		http.Handle("/ws", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
		http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "%s cookie=%q header=%q", r.RequestURI, r.Header.Get("Cookie"), r.Header.Get("Sbx-Token"))
		})
		must(http.Serve(listener, nil))
	}
	// Unreferenced, a connection would be closed by the garbage collector.
	var ignored []net.Conn
	defer runtime.KeepAlive(&ignored)
	for {
		conn, err := listener.Accept()
		must(err)
		if mode == "mute" {
			ignored = append(ignored, conn)
			continue
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			fmt.Fprint(conn, "bye")
		}()
	}
}

func dial(network, address string) {
	conn, err := net.Dial(network, address)
	must(err)
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		must(conn.(interface{ CloseWrite() error }).CloseWrite())
	}()
	_, err = io.Copy(os.Stdout, conn)
	must(err)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
