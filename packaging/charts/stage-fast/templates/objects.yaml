{{ .Files.Get "stage-fast.yaml" }}
