apiVersion: v2
name: towline-agent
description: The agent that joins one cluster to a Towline hub. It gives the same objects as `towline join`.
type: application
version: 0.1.0
kubeVersion: ">=1.26.0-0"
