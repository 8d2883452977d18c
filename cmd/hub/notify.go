package main

import (
	"github.com/spf13/pflag"

	"github.com/towline-io/towline/internal/hub/notify"
)

func notifierFlags(flags *pflag.FlagSet, s *notify.Settings) {
	flags.StringVar(&s.CAFile, "notifier-ca", "", "a PEM file with CAs to trust beside the system's, for the receivers of notifications")
	flags.StringVar(&s.Proxy, "notifier-proxy", "", "the URL of a proxy for notifications alone (default: $HTTPS_PROXY or $HTTP_PROXY)")
	flags.StringVar(&s.NoProxy, "notifier-no-proxy", "",
		"the hosts, domains and ranges that notifications reach without a proxy, separated by commas (default: $NO_PROXY)")
}
