package hubtest

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol/compress"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// fetchContent gets the index of an assignment's content, and then the objects and secrets that the agent lacks.
func (a *Agent) fetchContent(l *link, assignment *agentv1.Assignment) error {
	hold := assignment.GetHold()
	if err := a.fetchMissing(l, assignment, [][]byte{hold.GetContent()}); err != nil {
		return err
	}
	var index agentv1.ContentIndex
	if err := proto.Unmarshal(a.Blob(hold.GetContent()), &index); err != nil {
		return err
	}
	return a.fetchMissing(l, assignment, slices.AppendSeq(index.GetObjects(), maps.Values(hold.GetSecrets())))
}

func (a *Agent) fetchMissing(l *link, assignment *agentv1.Assignment, digests [][]byte) error {
	missing := slices.DeleteFunc(digests, func(digest []byte) bool { return a.Blob(digest) != nil })
	if len(missing) == 0 {
		return nil
	}
	blobs, err := fetch(l.service, &agentv1.FetchContentRequest{
		Distribution: assignment.GetDistribution(),
		Content:      assignment.GetHold().GetContent(),
		Digests:      missing,
	})
	if err != nil {
		return err
	}
	for i, blob := range blobs {
		if err := a.keepBlob(missing[i], blob); err != nil {
			return err
		}
	}
	return nil
}

// Fetch calls FetchContent on a new connection, and returns each blob whole, still compressed.
func (a *Agent) Fetch(req *agentv1.FetchContentRequest) ([][]byte, error) {
	return fetch(a.Service(), req)
}

func fetch(service agentv1.AgentServiceClient, req *agentv1.FetchContentRequest) (blobs [][]byte, _ error) {
	open := func(ctx context.Context) (agentv1.AgentService_FetchContentClient, error) {
		return service.FetchContent(ctx, req)
	}
	var blob []byte
	for piece, err := range seq.Messages(context.Background(), open) {
		if err != nil {
			return nil, err
		}
		blob = append(blob, piece.GetData()...)
		if piece.GetLast() {
			blobs = append(blobs, blob)
			blob = nil
		}
	}
	return blobs, nil
}

func (a *Agent) keepBlob(digest, compressed []byte) error {
	data, err := compress.Decode(compressed)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.blobs[string(digest)] = append([]byte{}, data...) // An empty blob is not nil.
	return nil
}

// Blob returns a blob that has arrived, decompressed, or nil.
func (a *Agent) Blob(digest []byte) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.blobs[string(digest)]
}

// Objects returns the JSON of each object that the cluster holds of a distribution. Placeholders are left in.
func (a *Agent) Objects(distribution string) []string {
	a.t.Helper()
	return a.objectsOf(a.Holding(distribution).GetContent())
}

func (a *Agent) objectsOf(content []byte) (objects []string) {
	a.t.Helper()
	var index agentv1.ContentIndex
	Check(a.t, proto.Unmarshal(a.Blob(content), &index))
	for _, digest := range index.GetObjects() {
		objects = append(objects, string(a.Blob(digest)))
	}
	return objects
}

// Content returns the content that the cluster holds of a [Distribution], or "" if it holds none.
func (a *Agent) Content(distribution string) string {
	a.t.Helper()
	return a.contentOf(a.Objects(distribution))
}

// AssignedContent is Content for the newest assignment, whether or not the cluster has taken it.
// The agent fetches what it lacks of that.
func (a *Agent) AssignedContent(distribution string) string {
	a.t.Helper()
	assignment := a.requireAssignment(distribution)
	if a.Blob(assignment.GetHold().GetContent()) == nil {
		Check(a.t, a.fetchContent(a.openLink(), assignment))
	}
	return a.contentOf(a.objectsOf(assignment.GetHold().GetContent()))
}

func (a *Agent) contentOf(objects []string) string {
	a.t.Helper()
	var configMap struct{ Data struct{ Content string } }
	for _, object := range objects {
		Check(a.t, json.Unmarshal([]byte(object), &configMap))
	}
	return configMap.Data.Content
}
