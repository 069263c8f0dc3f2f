package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// scratch makes a workspace that is removed when ctx ends, or when this process dies.
func scratch(ctx context.Context) (*client.Client, string) {
	c := must(client.New(client.Options{}))
	return c, must(c.Create(ctx, api.CreateRequest{Lease: must(c.Lease(ctx))})).Name
}

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c, name := scratch(ctx)

	if err := c.WriteFile(ctx, name, "greet.sh", strings.NewReader("echo hello; exit 3"), client.FileOptions{}); err != nil {
		log.Fatal(err)
	}
	exit := must(c.Run(ctx, name, api.ExecRequest{Argv: []string{"sh", "greet.sh"}}, client.Streams{Stdout: os.Stdout}))
	fmt.Println(exit.Code)
	// Output:
	// hello
	// 3
}

func ExampleClient_Dial() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c, name := scratch(ctx)

	const server = `$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 1); exit if fork; print {$s->accept} "welcome\n"`
	must(c.Run(ctx, name, api.ExecRequest{Argv: []string{"perl", "-MIO::Socket::INET", "-e", server}}, client.Streams{}))
	conn := must(c.Dial(ctx, name, 7000))
	defer conn.Close()
	must(io.Copy(os.Stdout, conn))
	// Output: welcome
}

func ExampleClient_Attach() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c, name := scratch(ctx)

	started := must(c.StartProcess(ctx, name, api.ProcessRequest{ExecRequest: api.ExecRequest{Argv: []string{"sh", "-c", "echo one; sleep 0.2; echo two"}}}))
	must(c.Pause(ctx, name))
	must(must(c.Attach(ctx, name, started.ID)).Wait(client.Streams{Stdout: os.Stdout}))
	// Output:
	// one
	// two
}
