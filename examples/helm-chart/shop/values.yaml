image: registry.example/shop:1.0
replicas: 2
host: shop.example
storage: 10Gi
