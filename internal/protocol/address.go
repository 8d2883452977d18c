package protocol

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
)

const (
	// WebSocketScheme starts an address at which the gRPC connection goes inside a WebSocket.
	WebSocketScheme = "wss://"
	// WebSocketPath is where the hub's HTTPS port takes such a WebSocket.
	WebSocketPath = "/link"
	// LoginPath is where that port signs a browser in to the dashboard.
	LoginPath = "/login"
)

var (
	hostName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)
	serviceName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
)

// MaxServices is how many services an agent may forward to.
const MaxServices = 64

func validHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 64)
	return err == nil && number >= 1 && number <= 65535 && (net.ParseIP(host) != nil || hostName.MatchString(host))
}

// CheckHostPort checks a HOST:PORT.
func CheckHostPort(address string) error {
	if !validHostPort(address) {
		return fmt.Errorf("%.100q is not an address; write HOST:PORT, as in hub.example.com:7443", address)
	}
	return nil
}

// Address is where a hub is dialled.
type Address struct {
	HostPort  string
	WebSocket bool
}

// ParseAddress reads HOST:PORT or wss://HOST[:PORT].
func ParseAddress(address string) (Address, error) {
	hostPort, webSocket := strings.CutPrefix(address, WebSocketScheme)
	if webSocket {
		hostPort = strings.TrimSuffix(hostPort, "/")
		if validHostPort(hostPort + ":443") {
			hostPort += ":443"
		}
	}
	if !validHostPort(hostPort) {
		return Address{}, fmt.Errorf("%.100q is not a hub's address; write HOST:PORT, as in hub.example.com:7443, or wss://HOST[:PORT]", address)
	}
	return Address{hostPort, webSocket}, nil
}

// CheckService checks the name of a service that an agent forwards to.
func CheckService(name string) error {
	if !serviceName.MatchString(name) {
		return fmt.Errorf("%.100q is not a valid service name; use at most 63 lower-case letters, digits and '-'", name)
	}
	return nil
}

// CheckForwards checks the addresses of the services that an agent forwards to, by name.
func CheckForwards(forwards map[string]string) error {
	if len(forwards) > MaxServices {
		return fmt.Errorf("%d services are over the limit of %d", len(forwards), MaxServices)
	}
	for name, address := range forwards {
		if err := CheckService(name); err != nil {
			return err
		}
		if !validHostPort(address) {
			return fmt.Errorf("%.100q is not an address for the service %s; write HOST:PORT, as in db.shop.svc:5432", address, name)
		}
	}
	return nil
}
