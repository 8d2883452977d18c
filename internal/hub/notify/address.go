package notify

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
)

const maxURL = 4 << 10

var errForbiddenAddress = errors.New("the hub sends nothing to a link-local, multicast or cloud metadata address")

var (
	// metadataAddresses are those of clouds' metadata services that are not link-local: AWS's and Google's for IPv6,
	// Alibaba's and Azure's.
	metadataAddresses = []netip.Addr{
		netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"),
		netip.MustParseAddr("100.100.100.200"), netip.MustParseAddr("168.63.129.16"),
	}
	// nat64 has an IPv4 address in its last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// parseURL checks a receiver's address. Its errors quote none of it.
func parseURL(address string) (*url.URL, error) {
	const example = "such as https://hooks.slack.com/services/T000/B000/XXXX"
	if len(address) > maxURL {
		return nil, fmt.Errorf("the address is over the limit of %d KiB", maxURL>>10)
	}
	if strings.ContainsFunc(address, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) {
		return nil, errors.New("the address has a space, a second line or a control character; give one URL alone, " + example)
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return nil, errors.New("the address is not an https:// or http:// URL, " + example)
	}
	if port := parsed.Port(); port != "" {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, errors.New("the address has a port that is not from 1 to 65535")
		}
	}
	if ip, err := netip.ParseAddr(parsed.Hostname()); err == nil && isForbidden(ip) {
		return nil, errForbiddenAddress
	}
	return parsed, nil
}

// isForbidden reports whether no receiver can be at an address. Private and loopback addresses are allowed:
// only admins make notifiers, and their receivers often run beside the hub.
func isForbidden(ip netip.Addr) bool {
	ip = ip.WithZone("").Unmap()
	if nat64.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(ip.AsSlice()[12:]))
	}
	return ip.IsLinkLocalUnicast() || ip.IsMulticast() || ip.IsUnspecified() || slices.Contains(metadataAddresses, ip)
}

// checkDial runs before each connection, once the name is resolved. So a name that comes to mean another address is caught too.
func checkDial(_, address string, _ syscall.RawConn) error {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil || isForbidden(parsed.Addr()) {
		return errForbiddenAddress
	}
	return nil
}

func isSlack(address *url.URL) bool {
	return slices.Contains([]string{"hooks.slack.com", "hooks.slack-gov.com"}, strings.ToLower(address.Hostname()))
}
