package protocol

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// CheckAddress checks an address at which a hub is dialled.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 64)
	if err != nil || number < 1 || number > 65535 || net.ParseIP(host) == nil && !hostName.MatchString(host) {
		return fmt.Errorf("%.100q is not a hub's address; write HOST:PORT, as in hub.example.com:7443", address)
	}
	return nil
}
