# Lets `images` also set WARMFLEET_KUBERNETES_BALANCER_IMAGE, here and in any overlay.
images:
  - kind: StatefulSet
    path: spec/template/spec/containers[]/env[]/value
