// Package client is the Go SDK for a Towline hub.
//
// A [Client] has every method of the API, and adds iterators over paged lists and watches that start again
// by themselves. Its errors work with [errors.Is], from [ErrNotFound] on, and are gRPC statuses too.
//
// For the clusters themselves there are four ways in, none of which needs a kubeconfig:
//
//   - [Client.RESTConfig] configures client-go for one cluster.
//   - [Client.RunPerCluster] keeps a function running for each cluster, as they come and go.
//   - A [Cache] reads any resource of any cluster from informers.
//   - [Client.Query] lists one resource across the fleet, once.
package client
