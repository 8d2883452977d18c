apiVersion: v2
name: towline-hub
description: The hub of a Towline fleet, as one replica on a volume or as several on PostgreSQL
type: application
version: 0.1.0
kubeVersion: ">=1.26.0-0"
