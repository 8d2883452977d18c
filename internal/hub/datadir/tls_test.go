package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/towline-io/towline/test/bed"
)

func writeCA(t *testing.T) string {
	t.Helper()
	written, err := bed.WriteCertificate(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "odd &?+% name.pem")
	if err := os.Rename(written, path); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheDatabasesCAOverridesItsURL(t *testing.T) {
	settings := DatabaseTLS{CA: writeCA(t)}
	for _, given := range []string{
		"postgres://ann:pw@db/hub",
		"postgres://ann:p?w@db/hub",
		"postgresql://ann:pw@db:5432,other:5432/hub?",
		"postgres://ann:pw@db/hub?sslmode=disable",
		"postgres://db/hub?user=ann@db&sslmode=require&sslrootcert=/gone&",
		"postgres://ann:pw@db?dbname=hub",
	} {
		address, err := settings.addTo(given)
		if err != nil {
			t.Fatal(err)
		}
		config, err := pgx.ParseConfig(address)
		if err != nil {
			t.Fatalf("%s: %v", given, err)
		}
		secure := config.TLSConfig
		if config.Database != "hub" || secure == nil || secure.InsecureSkipVerify || secure.RootCAs == nil || secure.ServerName != "db" {
			t.Errorf("%s gives the database %q, with %+v", given, config.Database, secure)
		}
	}
}

func TestBadSettingsForTheDatabasesTLSAreRefused(t *testing.T) {
	const address = "postgres://db/hub"
	for _, c := range []struct {
		address  string
		settings DatabaseTLS
		want     string
	}{
		{"", DatabaseTLS{Mode: "require"}, "are for PostgreSQL"},
		{address, DatabaseTLS{Mode: "verify"}, `"verify" is not one of disable,`},
		{address, DatabaseTLS{Mode: "prefer", CA: writeCA(t)}, "would do nothing"},
		{address, DatabaseTLS{CA: "gone.pem"}, "gone.pem"},
		{address, DatabaseTLS{CA: "tls.go"}, "holds no certificate"},
	} {
		if _, err := c.settings.addTo(c.address); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gives %v, want %q", c.settings, err, c.want)
		}
	}
}
