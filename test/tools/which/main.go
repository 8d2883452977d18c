// Command which prints the path of a tool, after installing it if need be. The Makefile uses it.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/towline-io/towline/test/tools"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := tools.Path(context.Background(), name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
