package web

import (
	"context"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	// clusterImages is how many images are shown on a cluster's page.
	clusterImages = 25
	// clusterImagesWait is how long that page waits for them. They may be in the queue for manifests, behind large applies.
	clusterImagesWait = 2 * time.Second
)

var imageTones = map[towlinev1.ImageState]tone{
	towlinev1.ImageState_IMAGE_STATE_APPLIED:  toneIdle, // To have an image is neither good nor bad.
	towlinev1.ImageState_IMAGE_STATE_POSSIBLE: toneBusy,
	towlinev1.ImageState_IMAGE_STATE_REMOVING: toneBusy,
	towlinev1.ImageState_IMAGE_STATE_UNKNOWN:  toneWarning,
}

// imageRow is one image in a table.
type imageRow struct {
	Entry *towlinev1.Image
	Badge badge
	Note  string
}

// imageTable is one page of images.
type imageTable struct {
	Rows   []imageRow
	Scoped bool
	// OneCluster leaves out the column of clusters.
	OneCluster bool
	// Next is the token of the next page.
	Next string
	// Unread says that the images could not be read.
	Unread bool
}

func (d *Dashboard) listImages(ctx context.Context, req *towlinev1.ListImagesRequest) (imageTable, error) {
	resp, err := d.images.ListImages(ctx, req)
	if err != nil {
		return imageTable{}, err
	}
	table := imageTable{Scoped: resp.GetScoped(), Next: resp.GetNextPageToken()}
	for _, image := range resp.GetImages() {
		state := badge{text.Words(image.GetState()), imageTones[image.GetState()]}
		table.Rows = append(table.Rows, imageRow{Entry: image, Badge: state, Note: display.ImageNote(image)})
	}
	return table, nil
}

// imagesOn returns the first few images of a cluster. The rest of its page is shown even if they cannot be read.
func (d *Dashboard) imagesOn(ctx context.Context, cluster string) (imageTable, error) {
	briefly, cancel := context.WithTimeout(ctx, clusterImagesWait)
	defer cancel()
	table, err := d.listImages(briefly, &towlinev1.ListImagesRequest{Cluster: cluster, PageSize: clusterImages})
	table.OneCluster = true
	table.Unread = err != nil
	return table, ctx.Err()
}

type imagesView struct {
	address
	Table imageTable
	Pager pager
}

// imagesPage is not live, since a search may read every delivery of the fleet.
func (d *Dashboard) imagesPage(ctx context.Context, req request) (*page, error) {
	table, err := d.listImages(ctx, &towlinev1.ListImagesRequest{
		Image:           req.get("q"),
		ClusterSelector: req.get("selector"),
		Cluster:         req.get("cluster"),
		Distribution:    req.get("distribution"),
		PageSize:        pageRows,
		PageToken:       req.get("page"),
	})
	if err != nil {
		return nil, err
	}
	at := address{req.URL}
	return &page{
		Title: "Images", Section: "images", layout: "images",
		parts: []string{"head", "filters", "list"},
		data:  imagesView{address: at, Table: table, Pager: at.pager(table.Next)},
	}, nil
}
