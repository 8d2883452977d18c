package cli

import (
	"context"
	"iter"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const imagesHelp = `List the images in what each cluster last reported as applied, also for clusters that are offline.

A search also lists each delivery whose images are unknown, since it may have the one that you look for.
The list comes from the distributions' manifests. It lacks what an operator, a webhook or kubectl has added.`

var imageColumns = []column[*towlinev1.Image]{
	{title: "IMAGE", value: imageOrUnknown},
	{title: "CLUSTER", value: (*towlinev1.Image).GetCluster},
	{title: "DISTRIBUTION", value: (*towlinev1.Image).GetDistribution},
	{title: "REVISION", value: func(i *towlinev1.Image) string { return nonZero(i.GetRevision()) }},
	{title: "STATE", value: func(i *towlinev1.Image) string { return text.Title(i.GetState()) }},
	{title: "FULL NAME", wide: true, value: (*towlinev1.Image).GetFullName},
	{title: "OBJECTS", wide: true, value: func(i *towlinev1.Image) string { return strings.Join(i.GetObjects(), ", ") }},
	{title: "NOTE", value: display.ImageNote},
}

func imageOrUnknown(image *towlinev1.Image) string {
	if image.GetImage() == "" {
		return "(unknown)"
	}
	return image.GetImage()
}

// imageList is one run of `get images`.
type imageList struct {
	*app
	search string
	scoped bool
	// unknown has the clusters with images that are unknown.
	unknown sets.Set[string]
}

func (a *app) getImagesCommand() *cobra.Command {
	l := &imageList{app: a, unknown: sets.New[string]()}
	cmd := kind[*towlinev1.Image]{
		names: []string{"images", "image"}, short: "List which clusters run which container images",
		example: "  towline get images --image nginx:1.25\n  towline get images --image redis --cluster-selector env=prod -o json\n" +
			"  towline get images --cluster shop-1 -o wide",
		columns: imageColumns, name: imageOrUnknown, flags: []string{"distribution", "cluster", "cluster-selector"},
		list: l.list,
		wrap: func(items []*towlinev1.Image) proto.Message {
			return &towlinev1.ListImagesResponse{Images: items, Scoped: l.scoped}
		},
	}.command(a)
	cmd.Use = "images [TEXT]"
	cmd.Long = imagesHelp
	cmd.Flags().StringVar(&l.search, "image", "", "only images whose name has this text, as in nginx or nginx:1.25; the same as TEXT")

	printAll := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && l.search != "" {
			return usage(cmd, "give the text to look for once, with or without --image")
		}
		if len(args) > 0 {
			l.search = args[0]
		}
		if err := printAll(cmd, nil); err != nil {
			return err
		}
		l.sayWhatIsMissing()
		return nil
	}
	return cmd
}

func (l *imageList) list(ctx context.Context, q listFilter) iter.Seq2[*towlinev1.Image, error] {
	req := &towlinev1.ListImagesRequest{
		Image: l.search, ClusterSelector: q.clusterSelector, Cluster: q.cluster, Distribution: q.distribution, PageSize: 1000,
	}
	return explainTooOldList(seq.Pages(ctx, l.hub.Images.ListImages, req, l.readPage), "`get images`")
}

// readPage returns the images of a page, and notes what the user must be told of it.
func (l *imageList) readPage(page *towlinev1.ListImagesResponse) []*towlinev1.Image {
	l.scoped = page.GetScoped()
	for _, image := range page.GetImages() {
		if image.GetState() == towlinev1.ImageState_IMAGE_STATE_UNKNOWN {
			l.unknown.Insert(image.GetCluster())
		}
	}
	return page.GetImages()
}

func (l *imageList) sayWhatIsMissing() {
	if count := l.unknown.Len(); count > 0 {
		l.say("warning: some images are unknown on %s; `towline query pods -A` asks those that are online", text.Count(count, "cluster"))
	}
	if l.scoped {
		l.say("This is only what is within your scope. Other distributions and clusters may have more.")
	}
}
