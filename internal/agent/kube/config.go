package kube

import "github.com/towline-io/towline/internal/manifest"

// ConfigRef returns where a Secret or a ConfigMap is found.
func ConfigRef(key manifest.Key) Ref { return HelmRecordRef(key.Kind, key.Namespace, key.Name) }
