// Command mimic does with its files what Firecracker does, in the same order, and needs no KVM.
// It has no guest: the requests under /guest write its memory and its drive.
package main

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const page = 4096

type request struct {
	MemSizeMiB int                           `json:"mem_size_mib"`
	Type       string                        `json:"snapshot_type"`
	State      string                        `json:"snapshot_path"`
	Memory     string                        `json:"mem_file_path"`
	Backend    struct{ Backend_path string } `json:"mem_backend"`
	Offset     int
	Data       []byte
}

var (
	memory []byte
	dirty  = map[int]bool{}
)

func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func sum() string { return strconv.Itoa(int(crc32.ChecksumIEEE(memory))) }

func save(r request) {
	check(0, os.WriteFile(r.State, []byte(sum()), 0))
	f := check(os.OpenFile(r.Memory, os.O_WRONLY|os.O_CREATE, 0o600))
	defer f.Close()
	check(0, f.Truncate(int64(len(memory))))
	if r.Type == "Full" {
		check(f.Write(memory))
		clear(dirty)
	}
	for pages := slices.Sorted(maps.Keys(dirty)); len(pages) > 0; {
		n := 1
		for n < len(pages) && pages[n] == pages[0]+n {
			n++
		}
		check(f.WriteAt(memory[pages[0]*page:][:n*page], int64(pages[0]*page)))
		pages = pages[n:]
	}
	clear(dirty)
	check(0, f.Sync())
}

func load(r request) {
	want := check(os.ReadFile(r.State))
	f := check(os.Open(r.Backend.Backend_path))
	memory = check(unix.Mmap(int(f.Fd()), 0, int(check(f.Stat()).Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE))
	check(os.Open("/dev/kvm"))
	if sum() != string(want) {
		panic("the memory is not as it was saved by the time that the devices are restored")
	}
}

func serve(w http.ResponseWriter, call *http.Request) {
	defer func() {
		if failure := recover(); failure != nil {
			w.WriteHeader(http.StatusBadRequest)
			json.NewEncoder(w).Encode(map[string]string{"fault_message": fmt.Sprint(failure)})
		}
	}()
	var r request
	check(0, json.NewDecoder(call.Body).Decode(&r))
	switch call.URL.Path {
	case "/machine-config":
		memory = make([]byte, r.MemSizeMiB<<20)
	case "/snapshot/create":
		save(r)
	case "/snapshot/load":
		load(r)
	case "/guest/memory":
		copy(memory[r.Offset:], r.Data)
		for at := r.Offset / page; at*page < r.Offset+len(r.Data); at++ {
			dirty[at] = true
		}
	case "/guest/drive":
		f := check(os.OpenFile("disk.ext4", os.O_RDWR, 0))
		defer f.Close()
		check(f.WriteAt(r.Data, int64(r.Offset)))
		check(0, f.Sync())
	case "/guest/sums":
		f, drive := check(os.Open("disk.ext4")), crc32.NewIEEE()
		defer f.Close()
		check(io.CopyBuffer(drive, struct{ io.Reader }{f}, make([]byte, 1<<20)))
		fmt.Fprint(w, sum(), " ", drive.Sum32())
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func main() {
	if os.Args[1] == "--version" {
		fmt.Println("Firecracker v1.16.1")
		return
	}
	panic(http.Serve(check(net.Listen("unix", os.Args[2])), http.HandlerFunc(serve)))
}
