package bed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// variables returns the environment that a kubelet would give a pod's container.
func (m *Member) variables(ctx context.Context, namespace, pod string, c corev1.Container) (env []string, _ error) {
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.FieldRef != nil:
			variable.Value = map[string]string{"metadata.name": pod, "status.podIP": "127.0.0.1"}[from.FieldRef.FieldPath]
		default:
			data, err := m.secretFiles(ctx, namespace, from.SecretKeyRef.Name, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
			if err != nil {
				return nil, err
			}
			variable.Value = string(data[""])
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env, nil
}

// secretFiles returns some keys of a Secret under their paths, or else all under their own names.
func (m *Member) secretFiles(ctx context.Context, namespace, name string, items ...corev1.KeyToPath) (map[string][]byte, error) {
	secret, err := m.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || len(items) == 0 {
		return secret.Data, err
	}
	files := map[string][]byte{}
	for _, item := range items {
		data := secret.Data[item.Key]
		if data == nil {
			return nil, fmt.Errorf("the Secret %s has no key %s", name, item.Key)
		}
		files[item.Path] = data
	}
	return files, nil
}

// token returns a new token of a ServiceAccount, which is good for 30 days.
func (m *Member) token(ctx context.Context, namespace, account string) ([]byte, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}
	issued, err := m.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	return []byte(issued.Status.Token), err
}

// mountVolumes puts the volumes of a pod's container where they are mounted, below root. A claim is a new folder.
func (m *Member) mountVolumes(ctx context.Context, namespace string, pod corev1.PodSpec, root string) error {
	for _, mount := range pod.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		files, err := m.volumeFiles(ctx, namespace, pod, pod.Volumes[i])
		if err != nil {
			return err
		}
		if err := writeFiles(filepath.Join(root, mount.MountPath), files); err != nil {
			return err
		}
	}
	return nil
}

// writeFiles writes files by name into a folder, which it makes if need be.
func writeFiles(folder string, files map[string][]byte) error {
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(folder, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (m *Member) volumeFiles(ctx context.Context, namespace string, pod corev1.PodSpec, volume corev1.Volume) (map[string][]byte, error) {
	files := map[string][]byte{}
	switch {
	case volume.Secret != nil:
		return m.secretFiles(ctx, namespace, volume.Secret.SecretName, volume.Secret.Items...)
	case volume.ConfigMap != nil:
		found, err := m.Client.CoreV1().ConfigMaps(namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		for name, text := range found.Data {
			files[name] = []byte(text)
		}
		return files, err
	case volume.Projected != nil: // The one that the API server adds.
		token, err := m.token(ctx, namespace, pod.ServiceAccountName)
		return map[string][]byte{"token": token, "ca.crt": m.ca, "namespace": []byte(namespace)}, err
	}
	return files, nil
}
