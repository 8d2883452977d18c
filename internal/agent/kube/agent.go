package kube

import "k8s.io/client-go/dynamic"

// Agent returns a client with the agent's own rights, for objects that are in no inventory and that the Cache is not to hear of.
func (c *Client) Agent() dynamic.Interface { return c.agent }
