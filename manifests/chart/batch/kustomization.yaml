# Helm reads no file outside the chart, so components/batch takes the definition from here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crd.yaml]
