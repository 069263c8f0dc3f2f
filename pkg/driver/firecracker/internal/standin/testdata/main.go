// Command main answers --version as Firecracker does, with the name of its directory.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

func main() { fmt.Printf("Firecracker v%s\n\n", filepath.Base(filepath.Dir(os.Args[0]))) }
