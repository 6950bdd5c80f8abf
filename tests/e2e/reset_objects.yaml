apiVersion: v1
kind: Service
metadata: {name: door, namespace: shop}
spec: {type: NodePort, clusterIP: 10.96.0.77, selector: {app: web}, ports: [{port: 80, nodePort: 30077}]}
---
apiVersion: example.com/v1
kind: Gadget
metadata: {name: held, namespace: shop, finalizers: [example.com/never]}
spec: {size: 1}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: fixed, namespace: shop}
immutable: true
data: {a: b}
