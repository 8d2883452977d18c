package bed

import "syscall"

// childAttributes keeps Ctrl-C from a child, so that the bed ends things in order, and has the
// kernel end the child if the bed itself is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
