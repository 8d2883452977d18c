package datadir

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/hub/access"
)

const (
	firstAdmin = "admin"
	// AdminTokenTTL is the life of the first admin's token.
	AdminTokenTTL = 365 * 24 * time.Hour
)

// Credentials is what a user needs to call the hub, but for its address.
type Credentials struct {
	Token string
	CA    []byte
}

// ConfigFile returns the SDK's Config as a file. To import its package would bring client-go into the hub.
func (c Credentials) ConfigFile(address string, proxyCA []byte) ([]byte, error) {
	fields := map[string]string{"hub": address, "ca": string(c.CA), "token": c.Token}
	if proxyCA != nil {
		fields["proxyCA"] = string(proxyCA)
	}
	return yaml.Marshal(fields)
}

// IssueAdminToken gives a new token to an admin, who is made if need be. It works while a hub of this schema serves.
// It migrates an older hub's database only if that hub has stopped.
func IssueAdminToken(ctx context.Context, location Location, name string, ttl time.Duration) (issued Credentials, _ error) {
	checkStopped := func(d *database) error { return checkOlderHubStopped(ctx, location, d) }
	state, err := openState(ctx, location, openOptions{beforeMigration: checkStopped})
	if err != nil {
		return Credentials{}, err
	}
	err = access.New(state.DB).IssueAdminToken(ctx, name, ttl, func(token string) error {
		issued = Credentials{Token: token, CA: state.Authority.CA().Bundle()}
		return nil
	})
	return issued, errors.Join(err, state.DB.Close())
}

var errOlderHubServes = errors.New("an older hub is serving from this database, and to migrate it would stop that hub, " +
	"so nothing was changed; run this command with that hub's towline-hub, or upgrade the hub first")

func checkOlderHubStopped(ctx context.Context, location Location, d *database) error {
	if d.Shared() {
		serving, err := servingReplica(ctx, d.Store)
		if serving != nil {
			return errOlderHubServes
		}
		return err
	}
	lock, err := lockFolder(location.DataDir)
	if errors.Is(err, errFolderInUse) {
		return errOlderHubServes
	}
	if err != nil {
		return err
	}
	return lock.Close()
}

// writeFirstAdmin makes an admin for a hub that has none, and writes their configuration to a file.
func writeFirstAdmin(ctx context.Context, state *State, file, address string, log hclog.Logger) error {
	admins, err := state.DB.Store.CountAdmins(ctx)
	if err != nil || admins > 0 {
		return err
	}
	log.Info("writing the first admin's configuration", "path", file)
	return access.New(state.DB).IssueAdminToken(ctx, firstAdmin, AdminTokenTTL, func(token string) error {
		data, err := Credentials{Token: token, CA: state.Authority.CA().Bundle()}.ConfigFile(address, nil)
		if err != nil {
			return err
		}
		return writeFile(file, data, 0o600)
	})
}
