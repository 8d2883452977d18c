package bed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/towline-io/towline/test/tools"
)

// nobody is the user that PostgreSQL runs as in place of root, which it refuses.
const nobody = 65534

// Postgres is a PostgreSQL server.
type Postgres struct {
	*Process
	Address   string
	databases atomic.Int32
}

// StartPostgres starts a server with no database of a hub's.
func (b *Bed) StartPostgres(ctx context.Context) (*Postgres, error) {
	// The bed's own folder is closed to other users.
	dir, err := os.MkdirTemp("", "towline-postgres-")
	if err != nil {
		return nil, err
	}
	b.onClose(func() { _ = os.RemoveAll(dir) })
	p, err := postgresProcess(ctx, dir)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(dir, "data")
	initdb := p.command(ctx, filepath.Join(filepath.Dir(p.path), "initdb"),
		"-D", data, "-U", "towline", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
	if err := Run(initdb, "").Err(); err != nil {
		return nil, fmt.Errorf("initdb: %w", err)
	}
	server := &Postgres{Address: FreeAddress()}
	host, port, _ := net.SplitHostPort(server.Address)
	p.Args = []string{"-D", data, "-h", host, "-p", port, "-k", "", "-c", "max_connections=400", "-c", "dynamic_shared_memory_type=mmap"}
	if server.Process, err = b.spawn(dir, p); err != nil {
		return nil, err
	}
	return server, server.await(ctx, server.ready)
}

// postgresProcess returns a server's process, with no arguments yet, and gives dir to the user that it runs as.
func postgresProcess(ctx context.Context, dir string) (*Process, error) {
	program, err := tools.Path(ctx, "postgres")
	if err != nil {
		return nil, err
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return nil, err
	}
	p := &Process{dir: dir, path: program, killSignal: syscall.SIGQUIT} // That takes its children and its shared memory along.
	if os.Geteuid() != 0 {
		return p, nil
	}
	p.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	if err := os.Chown(dir, nobody, nobody); err != nil {
		return nil, err
	}
	if p.command(ctx, program, "--version").Run() != nil { // A copy would still look for its files there.
		return nil, fmt.Errorf("PostgreSQL refuses to run as root, and no other user can reach %s; "+
			"install the system's postgresql, or move the checkout", program)
	}
	return p, nil
}

func (p *Postgres) ready(ctx context.Context) error { return Exec(ctx, p.url("postgres"), "SELECT 1") }

func (p *Postgres) url(database string) string {
	return "postgres://towline@" + p.Address + "/" + database + "?sslmode=disable"
}

// Resume starts a server that was stopped or killed, and waits until it serves.
func (p *Postgres) Resume(ctx context.Context) error {
	if err := p.Start(); err != nil {
		return err
	}
	return p.await(ctx, p.ready)
}

// NewDatabase returns the URL of an empty database.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprint("hub", p.databases.Add(1))
	return p.url(name), Exec(ctx, p.url("postgres"), "CREATE DATABASE "+name+" TEMPLATE template0")
}

// Exec runs SQL in the database at a URL. into takes the columns of its one row, if any are wanted.
func Exec(ctx context.Context, url, statement string, into ...any) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	if len(into) > 0 {
		err = conn.QueryRow(ctx, statement).Scan(into...)
	} else {
		_, err = conn.Exec(ctx, statement)
	}
	return errors.Join(err, conn.Close(ctx))
}

// Manage makes the server like a provider's. It takes connections only over TLS, with the certificate that WriteCertificate
// has put in dir. It returns the URL of an empty database, for a role that has a password and is no superuser.
func (p *Postgres) Manage(ctx context.Context, dir string) (string, error) {
	for _, statement := range []string{"CREATE ROLE tenant LOGIN PASSWORD 'hunter2'", "CREATE DATABASE managed OWNER tenant"} {
		if err := Exec(ctx, p.url("postgres"), statement); err != nil {
			return "", err
		}
	}
	// The first line is for the bed's own look at whether the server is ready.
	files := map[string][]byte{"pg_hba.conf": []byte("host postgres towline 127.0.0.1/32 trust\nhostssl managed tenant 127.0.0.1/32 md5\n")}
	for from, to := range map[string]string{"tls.crt": "server.crt", "tls.key": "server.key"} {
		data, err := os.ReadFile(filepath.Join(dir, from))
		if err != nil {
			return "", err
		}
		files[to] = data
	}
	if err := p.writeData(files); err != nil {
		return "", err
	}
	p.Kill()
	p.Args = append(p.Args, "-c", "ssl=on")
	return "postgres://tenant:hunter2@" + p.Address + "/managed", p.Resume(ctx)
}

// writeData writes files into the server's data folder, as its user's.
func (p *Postgres) writeData(files map[string][]byte) error {
	data := filepath.Join(p.dir, "data")
	if err := writeFiles(data, files); err != nil || p.user == nil {
		return err
	}
	for name := range files {
		if err := os.Chown(filepath.Join(data, name), nobody, nobody); err != nil {
			return err
		}
	}
	return nil
}
