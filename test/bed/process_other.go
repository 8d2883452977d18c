//go:build !linux

package bed

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }
