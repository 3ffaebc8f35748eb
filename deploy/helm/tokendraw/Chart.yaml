apiVersion: v2
name: tokendraw
description: A gRPC service that samples tokens from logits on a GPU
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
