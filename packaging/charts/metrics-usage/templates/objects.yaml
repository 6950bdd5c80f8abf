{{ .Files.Get "metrics-usage.yaml" }}
