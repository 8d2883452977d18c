package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The first byte of a connection tells the backend what to do.
const (
	askEcho     = 'e'
	askDownload = 'd'
)

// chunk is what the backend writes at a time, and the client reads.
const chunk = 256 << 10

// serve is this program as one of the servers that a benchmark needs, each in a process of its own:
//
//	backend ADDRESS
//	relay ADDRESS FOLDER tls|tcp TARGET
//	floor ADDRESS CONTROL-ADDRESS FOLDER
//	reader CONFIGURATION
//
// A relay takes mutual TLS with the certificate in FOLDER, and makes a connection for each that it takes.
func serve(ctx context.Context, args []string) error {
	var handle func(net.Conn)
	switch {
	case len(args) == 4 && args[0] == "floor":
		return serveFloor(ctx, args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "reader":
		return read(ctx, args[1])
	case len(args) == 2 && args[0] == "backend":
		handle = answer
	case len(args) == 5 && args[0] == "relay":
		config, err := mutualTLS(args[2])
		if err != nil {
			return err
		}
		handle = func(conn net.Conn) { relay(ctx, tls.Server(conn, config), config, args[3] == "tls", args[4]) }
	default:
		return fmt.Errorf("%q is not known; choose benchmarks with -run", args[0])
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", args[1])
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			handle(conn)
			_ = conn.Close()
		}()
	}
}

func answer(conn net.Conn) {
	buffer := make([]byte, chunk)
	if _, err := conn.Read(buffer[:1]); err != nil {
		return
	}
	echo := buffer[0] == askEcho
	for {
		reply := buffer
		if echo {
			n, err := conn.Read(buffer)
			if err != nil {
				return
			}
			reply = buffer[:n]
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

func relay(ctx context.Context, from net.Conn, config *tls.Config, secure bool, target string) {
	to, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	if secure {
		to = tls.Client(to, config)
	}
	go func() {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}()
	_, _ = io.Copy(from, to)
}

// writeIdentity writes one certificate that is its own CA, and good for both ends on loopback.
func writeIdentity(dir string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	write := func(name, kind string, data []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600)
	}
	if err := write("tls.crt", "CERTIFICATE", cert); err != nil {
		return err
	}
	return write("tls.key", "PRIVATE KEY", der)
}

func mutualTLS(dir string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, ServerName: "127.0.0.1",
		RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
