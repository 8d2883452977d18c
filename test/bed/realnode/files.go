//go:build linux

package realnode

import (
	"bytes"
	"crypto/rand"
	"embed"
	"net"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	certutil "k8s.io/client-go/util/cert"
)

//go:embed files
var files embed.FS

// writeFiles writes the node's keys, its settings and the script that boots it.
func (n *Node) writeFiles() error {
	if err := os.MkdirAll(n.file("log"), 0o750); err != nil {
		return err
	}
	if err := n.writeCertificate(); err != nil {
		return err
	}
	templates, err := template.New("").Funcs(template.FuncMap{"join": strings.Join}).ParseFS(files, "files/*")
	if err != nil {
		return err
	}
	values := map[string]any{
		"Name": Name, "Address": Address, "Registry": Registry, "Pods": podRange, "Services": serviceRange,
		"HiddenFolders": hiddenFolders, "KernelSettings": kernelSettings,
		"Dir": n.dir, "Plugins": filepath.Dir(n.programs["host-local"]), "Token": rand.Text(),
	}
	for _, file := range templates.Templates() {
		var text bytes.Buffer
		if err := file.Execute(&text, values); err != nil {
			return err
		}
		if err := os.WriteFile(n.file(file.Name()), text.Bytes(), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// writeCertificate writes the API server's certificate, with its CA. Its key also signs the tokens of ServiceAccounts.
func (n *Node) writeCertificate() error {
	cert, key, err := certutil.GenerateSelfSignedCertKey(Address, []net.IP{net.ParseIP(apiService)}, nil)
	if err != nil {
		return err
	}
	if err := os.WriteFile(n.file("tls.crt"), cert, 0o600); err != nil {
		return err
	}
	return os.WriteFile(n.file("tls.key"), key, 0o600)
}

// linkPrograms fills the folder that comes first on the node's PATH.
func (n *Node) linkPrograms() error {
	if err := os.Mkdir(n.file("bin"), 0o750); err != nil {
		return err
	}
	for name, path := range n.programs {
		if err := os.Symlink(path, n.file("bin/"+name)); err != nil {
			return err
		}
	}
	return nil
}
