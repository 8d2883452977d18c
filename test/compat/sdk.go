package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

// The baseline has a file of apidiff's for each package of the SDK. pkg/client's is pkg.client.apidiff.
const (
	module    = "github.com/towline-io/towline/"
	sdkSuffix = ".apidiff"
)

// output runs a program in the checkout's root, and returns what it prints.
func (c checkout) output(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = c.root
	// With these it uses the packages that were compiled for the programs, and records no path of this machine.
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
	result := bed.Run(cmd, "")
	if err := result.Err(); err != nil {
		return "", fmt.Errorf("%s %s: %w", filepath.Base(program), strings.Join(args, " "), err)
	}
	return result.Stdout, nil
}

func writeSDKBaseline(ctx context.Context, c checkout) error {
	apidiff, err := tools.Path(ctx, "apidiff")
	if err != nil {
		return err
	}
	packages, err := c.output(ctx, "go", "list", "./pkg/...")
	if err != nil {
		return err
	}
	for path := range strings.FieldsSeq(packages) {
		if strings.Contains(path+"/", "/internal/") {
			continue
		}
		file := strings.ReplaceAll(strings.TrimPrefix(path, module), "/", ".") + sdkSuffix
		if _, err := c.output(ctx, apidiff, "-w", c.baseline(file), path); err != nil {
			return err
		}
	}
	return nil
}

// sdkBreaks returns the incompatible changes to the SDK. A package that has gone is an error.
func sdkBreaks(ctx context.Context, c checkout) (breaks []string, err error) {
	apidiff, err := tools.Path(ctx, "apidiff")
	if err != nil {
		return nil, err
	}
	files, err := filepath.Glob(c.baseline("*" + sdkSuffix))
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no file for the SDK", c.baseline(""))
	}
	for _, file := range files {
		folder := strings.ReplaceAll(strings.TrimSuffix(filepath.Base(file), sdkSuffix), ".", "/")
		// apidiff exits with 0 whatever it finds.
		report, err := c.output(ctx, apidiff, "-incompatible", file, module+folder)
		if err != nil {
			return nil, err
		}
		for change := range strings.Lines(report) {
			breaks = append(breaks, folder+": "+strings.Trim(change, "- \n"))
		}
	}
	return breaks, nil
}
