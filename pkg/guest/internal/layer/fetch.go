package layer

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// fetch serves ADD. It is done here and not on the host, so that a Dockerfile
// reaches only what a workspace may.
func fetch(w io.Writer, address string) error {
	// The C library's resolver would load the image's libraries.
	dialer := net.Dialer{Resolver: &net.Resolver{PreferGo: true}, Timeout: time.Minute}
	client := http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext,
		DisableCompression: true, ResponseHeaderTimeout: 2 * time.Minute,
	}}
	reply, err := client.Get(address)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // the address may hold a token
	}
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answers %s", reply.Status)
	}
	_, err = io.Copy(w, reply.Body)
	return err
}
