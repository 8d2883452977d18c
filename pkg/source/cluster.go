package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text/shape"
)

// maxSecretBytes is the hub's limit for one secret of a cluster.
const maxSecretBytes = 256 << 10

// clusterFile is a Cluster document as it is written. Errors are made from its tags: see package shape.
type clusterFile struct {
	typeMeta
	Metadata struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		TimeZone string            `json:"timeZone" want:"text such as Europe/Oslo"`
		Windows  []json.RawMessage `json:"windows" want:"a list such as [\"Mon-Sat 23:00-05:00\"]"`
		Values   map[string]any    `json:"values"`
		Secrets  map[string]struct {
			File string `json:"file"`
			Keep bool   `json:"keep"`
		} `json:"secrets"`
	} `json:"spec"`
}

// clusterDocument is a cluster whose secrets have yet to be read.
type clusterDocument struct {
	*towlinev1.ClusterFile
	origin string
	// secretFiles has their paths as they are written, by their keys.
	secretFiles map[string]string
}

func decodeCluster(data []byte) (*clusterDocument, error) {
	file, err := decodeStrictly[clusterFile](data)
	if err != nil {
		return nil, err
	}
	cluster := &clusterDocument{
		ClusterFile: &towlinev1.ClusterFile{
			Name:     file.Metadata.Name,
			Labels:   file.Metadata.Labels,
			TimeZone: file.Spec.TimeZone,
			Values:   map[string]*towlinev1.Value{},
			Secrets:  map[string][]byte{},
		},
		secretFiles: map[string]string{},
	}
	if cluster.Windows, err = parseClusterWindows(file.Spec.Windows); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(file.Spec.Values)) {
		if cluster.Values[key], err = clusterValue(key, file.Spec.Values[key]); err != nil {
			return nil, err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(file.Spec.Secrets)) {
		switch secret := file.Spec.Secrets[key]; {
		case secret.Keep && secret.File != "":
			return nil, fmt.Errorf("spec.secrets[%.100q] has both file and keep; delete keep to set the secret from its file", key)
		case secret.Keep:
			cluster.KeptSecrets = append(cluster.KeptSecrets, key)
		case secret.File == "":
			return nil, fmt.Errorf("spec.secrets[%.100q] names no file; write it as {file: PATH}", key)
		default:
			cluster.secretFiles[key] = secret.File
		}
	}
	return cluster, nil
}

func clusterValue(key string, value any) (*towlinev1.Value, error) {
	switch value := value.(type) {
	case string:
		return &towlinev1.Value{Kind: &towlinev1.Value_StringValue{StringValue: value}}, nil
	case int64:
		return &towlinev1.Value{Kind: &towlinev1.Value_IntValue{IntValue: value}}, nil
	case float64:
		return &towlinev1.Value{Kind: &towlinev1.Value_DoubleValue{DoubleValue: value}}, nil
	case bool:
		return &towlinev1.Value{Kind: &towlinev1.Value_BoolValue{BoolValue: value}}, nil
	}
	return nil, shape.Mismatch(fmt.Sprintf("spec.values[%.100q]", key), "text, a number, or true or false", value)
}

// readSecrets fills in the cluster's secrets.
func (c *clusterDocument) readSecrets(ctx context.Context, env *environment) error {
	for _, key := range slices.Sorted(maps.Keys(c.secretFiles)) {
		secret, err := readSecret(ctx, env, env.disk.resolve(c.GetFile(), c.secretFiles[key]))
		if _, skipped := env.skips(err); skipped {
			c.UnreadSecrets = append(c.UnreadSecrets, key)
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: the secret %.100q: %w", c.origin, key, err)
		}
		c.Secrets[key] = secret
	}
	return nil
}

func readSecret(ctx context.Context, env *environment, path string) ([]byte, error) {
	data, err := env.disk.read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing(path)
	}
	if err != nil {
		return nil, err
	}
	env.markUsed(path)
	encrypted, err := asEncrypted(manifest.File{Name: path, Data: data})
	if encrypted != nil {
		data, err = env.decrypt(ctx, encrypted)
	}
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty", path)
	case len(data) > maxSecretBytes:
		return nil, fmt.Errorf("%s is over the limit of 256 KiB", path)
	}
	return data, nil
}
