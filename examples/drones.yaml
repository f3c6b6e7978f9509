# Drones against the sky from a Jetson's CSI camera, for a bundle with the class `drone`.
#
#   WEBHOOK_TOKEN=... edgedet watch BUNDLE --config examples/drones.yaml
cameras:
  - {name: roof, source: "csi:0", size: [1920, 1080]}
tile: 640
score: 0.2  # faint sightings keep a track alive, and the rule asks for more
forget: 3
zones:
  sky: [[0, 0], [1, 0], [1, 0.75], [0, 0.75]]
rules:
  - {name: drone, classes: [drone], zone: sky, seconds: 0.5, score: 0.4}
webhook:
  url: https://alerts.example/drones
  headers:
    Authorization: Bearer ${WEBHOOK_TOKEN}
video: true
http: 8080
storage: {folder: runs/drones, video_mb: 8000}
