package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/compress"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/rpcerr"
)

const (
	uploadTTL = time.Hour
	// uploadsPerUser bounds the disk that uploads take, and leaves room for parallel pipelines.
	uploadsPerUser = 32
)

// content is a set of objects, ready to store.
type content struct {
	digest  []byte
	objects int
	// blobs has the sealed objects and their index, by digest.
	blobs map[string][]byte
}

// Upload stores files for a later Apply by the same user, and returns the upload's ID.
func (f *Fleet) Upload(ctx context.Context, user string, files []*towlinev1.ManifestFile) (string, error) {
	id := strings.ToLower(rand.Text())
	data, err := proto.Marshal(&towlinev1.Manifests{Files: files})
	if err != nil {
		return "", err
	}
	sealed, err := f.seal([]byte(id), data)
	if err != nil {
		return "", err
	}
	return id, f.update(ctx, user, false, func(e *edit) error {
		return e.AddUpload(ctx, id, user, sealed, e.now.Add(uploadTTL), uploadsPerUser)
	})
}

func (f *Fleet) seal(name, data []byte) ([]byte, error) {
	compressed, err := compress.Encode(data)
	return f.Vault.Seal(name, compressed), err
}

func (f *Fleet) unseal(name, sealed []byte, into proto.Message) error {
	compressed, err := f.Vault.Open(name, sealed)
	if err != nil {
		return err
	}
	data, err := compress.Decode(compressed)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, into)
}

// files returns the files of a request, which are inline or were uploaded.
func (f *Fleet) files(ctx context.Context, user string, manifests *towlinev1.Manifests) ([]manifest.File, error) {
	if id := manifests.GetUploadId(); id != "" {
		if len(manifests.GetFiles()) > 0 {
			return nil, rpcerr.Invalid("manifests", "give files or an upload, not both")
		}
		sealed, err := f.Store.Upload(ctx, id, user, f.Now())
		if errors.Is(err, store.ErrNotFound) {
			return nil, rpcerr.Invalid("manifests.upload_id", "the upload is not yours, or has expired; upload the files again")
		} else if err != nil {
			return nil, err
		}
		manifests = &towlinev1.Manifests{}
		if err := f.unseal([]byte(id), sealed, manifests); err != nil {
			return nil, fmt.Errorf("reading an upload: %w", err)
		}
	}
	files := make([]manifest.File, len(manifests.GetFiles()))
	for i, file := range manifests.GetFiles() {
		files[i] = manifest.File{Name: cmp.Or(file.GetName(), fmt.Sprintf("file %d", i+1)), Data: file.GetData()}
		if file.GetText() != "" {
			files[i].Data = []byte(file.GetText())
		}
	}
	return files, nil
}

// prepare reads the manifests of a request. It is slow, so it happens outside any transaction.
func (f *Fleet) prepare(ctx context.Context, user string, req *towlinev1.ApplyDistributionRequest) (*content, error) {
	select {
	case f.parsing <- struct{}{}:
		defer func() { <-f.parsing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	files, err := f.files(ctx, user, req.GetManifests())
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Parse(files, req.GetSpec().GetNamespace())
	if err != nil {
		return nil, rpcerr.New(codes.InvalidArgument, towlinev1.ErrorReason_ERROR_REASON_INVALID_MANIFEST, "%v", err)
	}
	if len(objects) == 0 && !req.GetAllowEmpty() {
		return nil, rpcerr.New(codes.InvalidArgument, towlinev1.ErrorReason_ERROR_REASON_EMPTY_MANIFESTS,
			"the manifests hold no object, which would prune all of %s; check the source, or add --allow-empty", req.GetName())
	}

	c := &content{objects: len(objects), blobs: map[string][]byte{}}
	add := func(data []byte) (digest []byte, err error) {
		digest = f.Vault.Digest(data)
		c.blobs[string(digest)], err = f.seal(digest, data)
		return digest, err
	}
	index := &agentv1.ContentIndex{Objects: make([][]byte, len(objects))}
	for i, object := range objects {
		if index.Objects[i], err = add(object.JSON); err != nil {
			return nil, err
		}
	}
	data, err := proto.Marshal(index)
	if err != nil {
		return nil, err
	}
	c.digest, err = add(data)
	return c, err
}

// Content calls send with each compressed blob that an agent asks for, if all of them belong to
// what its cluster is assigned.
func (f *Fleet) Content(ctx context.Context, agent Agent, req *agentv1.FetchContentRequest, send func([]byte) error) error {
	cluster, err := recognise(ctx, f.Store.Reader, agent)
	if err != nil {
		return err
	}
	assignment, err := f.Store.Assignment(ctx, store.Pair{Distribution: req.GetDistribution(), Cluster: agent.Cluster})
	if err != nil {
		return err
	}
	denied := status.Error(codes.PermissionDenied, "that content is not assigned to this cluster")
	if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE || cluster.Link != store.LinkOnline || assignment == nil ||
		assignment.Order.GetHold() == nil || string(assignment.Order.GetHold().GetContent()) != string(req.GetContent()) {
		return denied
	}

	sealed, err := f.Store.Blob(ctx, req.GetContent())
	if err != nil {
		return fmt.Errorf("reading a content index: %w", err)
	}
	var index agentv1.ContentIndex
	if err := f.unseal(req.GetContent(), sealed, &index); err != nil {
		return fmt.Errorf("reading a content index: %w", err)
	}
	allowed := map[string]bool{string(req.GetContent()): true}
	for _, digest := range index.GetObjects() {
		allowed[string(digest)] = true
	}
	for _, digest := range req.GetDigests() {
		if !allowed[string(digest)] {
			return denied
		}
		delete(allowed, string(digest)) // Each blob once.
	}

	for _, digest := range req.GetDigests() {
		blob, err := f.Store.Blob(ctx, digest)
		if err == nil {
			blob, err = f.Vault.Open(digest, blob)
		}
		if err != nil {
			return fmt.Errorf("reading content: %w", err)
		}
		if err := send(blob); err != nil {
			return err
		}
	}
	return nil
}
