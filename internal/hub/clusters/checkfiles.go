package clusters

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// fileField is the field of a set's part that has a Cluster file.
const fileField = "part.cluster"

// checkFiles checks what can be told from the files alone. They are in order of name.
func checkFiles(files []*towlinev1.ClusterFile, purpose Purpose) error {
	for i, file := range files {
		if err := checkFile(file, purpose); err != nil {
			return invalidFile(file, err)
		}
		if i > 0 && files[i-1].GetName() == file.GetName() {
			return rpcerr.Invalid(fileField, "%s is in the set twice; keep one, and delete the one in %s",
				describeFile(files[i-1]), text.Clip(file.GetFile(), maxFileName))
		}
	}
	return nil
}

// checkFile checks a file, and puts its windows in the one form that equal ones share.
func checkFile(file *towlinev1.ClusterFile, purpose Purpose) (err error) {
	if err := request.CheckName(fileField, "cluster", file.GetName()); err != nil {
		return err
	}
	if file.Windows, err = checkWindows(fileField, file.GetWindows()); err != nil {
		return err
	}
	keys := secretKeysOf(file)
	if err := checkSecretCount(len(keys)); err != nil {
		return err
	}
	for i, key := range keys {
		if err := checkSecret(key, file.GetSecrets()[key]); err != nil {
			return err
		}
		if i > 0 && keys[i-1] == key {
			return rpcerr.Invalid(fileField, "it names the secret %s twice", key)
		}
	}
	if unread := file.GetUnreadSecrets(); len(unread) > 0 && purpose == ToApply {
		return rpcerr.Invalid(fileField, "an apply needs every secret, and could not decrypt %s; give it the key",
			text.List(slices.Sorted(slices.Values(unread))))
	}
	return nil
}

// checkOutcome checks a cluster as its file leaves it. The limits also count what the file does not own.
func checkOutcome(change *fileChange) error {
	if change.action() == towlinev1.SetAction_SET_ACTION_UNCHANGED { // It was checked when it was stored.
		return nil
	}
	if err := checkSettings(fileField, change.after.Cluster); err != nil {
		return invalidFile(change.file, err)
	}
	if err := checkSecretCount(len(change.after.Secrets)); err != nil {
		return invalidFile(change.file, err)
	}
	return nil
}

func invalidFile(file *towlinev1.ClusterFile, cause error) error {
	return rpcerr.Invalid(fileField, "%s: %s", describeFile(file), status.Convert(cause).Message())
}

const maxFileName = 512

func describeFile(file *towlinev1.ClusterFile) string {
	cluster := "a cluster"
	if request.IsName(file.GetName()) {
		cluster = "the cluster " + file.GetName()
	}
	if file.GetFile() == "" {
		return cluster
	}
	return fmt.Sprintf("%s in %s", cluster, text.Clip(file.GetFile(), maxFileName))
}
