//go:build linux

// Command check fails, and says why, if this machine cannot run a real node whatever is installed on it. .ci/node uses it.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/towline-io/towline/test/bed/realnode"
)

func main() {
	if err := realnode.CheckMachine(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
