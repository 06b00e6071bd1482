apiVersion: v2
name: moorage
description: A fast Kubernetes scheduler whose placement rules are short Python classes
version: 0.1.0
appVersion: 0.1.0
