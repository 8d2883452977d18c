package notify

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// maxRetryAfter bounds how long one answer can silence a notifier.
const maxRetryAfter = 24 * time.Hour

// verdict says what to do after a try.
type verdict int

const (
	// failed is tried again.
	failed verdict = iota
	delivered
	// refused may be about this message, or about all, as with a wrong secret. It is tried again for a while.
	refused
	// unacceptable is a message that the receiver will never take.
	unacceptable
	// gone is a receiver that wants no more.
	gone
)

// result is what came of one try.
type result struct {
	verdict verdict
	// problem is in the hub's own words. It has nothing of the address, and nothing that the receiver could choose.
	problem string
	// retryAt is set if the receiver has asked for a wait.
	retryAt time.Time
}

func (r result) delivered() bool { return r.verdict == delivered }

// resultOfAnswer judges a response. slackError is the start of its body, if it is an error of Slack's.
func resultOfAnswer(code int, slackError string, header http.Header, now time.Time) result {
	if code/100 == 2 {
		return result{verdict: delivered}
	}
	r := result{verdict: failed, problem: "the receiver answered " + statusWords(code), retryAt: retryAfter(header, now)}
	slackError = strings.TrimSpace(slackError)
	slackVerdict, documented := slackErrors[slackError]
	switch {
	case code/100 == 3:
		r.problem += "; the hub follows no redirect, so give it the final address"
	case code/100 != 4 || code == http.StatusTooManyRequests:
	case documented:
		r.verdict = slackVerdict
		r.problem += ", with " + slackError
	case code == http.StatusGone:
		r.verdict = gone
	case code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge || code == http.StatusUnprocessableEntity:
		r.verdict = refused
	}
	return r
}

func statusWords(code int) string {
	return strings.TrimSpace(strconv.Itoa(code) + " " + http.StatusText(code))
}

// retryAfter reads Retry-After, which is a number of seconds or a date. It returns zero if that asks for no wait.
func retryAfter(header http.Header, now time.Time) time.Time {
	value := strings.TrimSpace(header.Get("Retry-After"))
	var delay time.Duration
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		delay = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(value); err == nil {
		delay = date.Sub(receiverClock(header, now))
	}
	if delay <= 0 {
		return time.Time{}
	}
	return now.Add(min(delay, maxRetryAfter))
}

// receiverClock returns the time by the receiver's clock, which may be wrong. Without its word, that is now.
func receiverClock(header http.Header, now time.Time) time.Time {
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		return date
	}
	return now
}

// proxyRefusal is the status with which a proxy has refused to connect.
type proxyRefusal int

func (code proxyRefusal) Error() string { return "the proxy answered " + statusWords(int(code)) }

func checkProxyAnswer(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode != http.StatusOK {
		return proxyRefusal(resp.StatusCode)
	}
	return nil
}

// resultOfError is for a try that got no response. Go's errors quote the host, and sometimes the response, so none is passed on.
func resultOfError(err error) result {
	problem := describeError(err)
	var operation *net.OpError
	if errors.As(err, &operation) && operation.Op == "proxyconnect" {
		problem = "the hub cannot reach its proxy: " + problem
	}
	return result{verdict: failed, problem: problem}
}

func describeError(err error) string {
	var (
		byProxy     proxyRefusal
		lookup      *net.DNSError
		unknownCA   x509.UnknownAuthorityError
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		network     net.Error
		errno       syscall.Errno
	)
	switch {
	case errors.Is(err, errForbiddenAddress):
		return errForbiddenAddress.Error()
	case errors.As(err, &byProxy):
		return byProxy.Error()
	case errors.As(err, &lookup):
		return "the host's name cannot be resolved"
	case errors.As(err, &unknownCA):
		return "the certificate is from a CA that the hub does not trust; give that CA with --notifier-ca"
	case errors.As(err, &certificate):
		return "the certificate is for another name, or is not valid now"
	case errors.As(err, &notTLS):
		return "the port does not speak TLS"
	case errors.As(err, &network) && network.Timeout():
		return fmt.Sprintf("there was no answer within %s", requestTimeout)
	case errors.As(err, &errno):
		return errno.Error()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection was closed without an answer"
	}
	return "the request failed before there was a valid HTTP answer"
}
