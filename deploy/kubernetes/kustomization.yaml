apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - controller.yaml
  - network-policy.yaml
configurations:
  - image-fields.yaml
images:
  # Build the Dockerfile, push the image, and name it here.
  - name: warmfleet
    newName: registry.example.com/warmfleet
    newTag: 0.2.0
