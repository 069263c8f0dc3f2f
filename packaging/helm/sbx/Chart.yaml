apiVersion: v2
name: sbx
description: Persistent, isolated workspaces that pause, snapshot and fork while they run
type: application
# The release sets both to its own version.
version: 0.0.0
appVersion: 0.0.0
kubeVersion: ">=1.30.0-0"
