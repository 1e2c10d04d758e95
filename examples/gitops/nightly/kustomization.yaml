resources:
  - cronjob.yaml
configMapGenerator:
  - name: nightly
    files: [job.yaml]
images:
  # The operator's image, which holds the command line too.
  - {name: seatrial, newName: registry.example.com/seatrial, newTag: 0.1.0}
