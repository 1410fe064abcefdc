# Lets `images` also set WARMFLEET_KUBERNETES_BALANCER_IMAGE, here and in any overlay.
# It sets any variable whose whole value is `warmfleet`, so give such a value in the Secret instead.
images:
  - kind: StatefulSet
    path: spec/template/spec/containers[]/env[]/value
