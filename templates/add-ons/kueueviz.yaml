# Kueue's web interface, on container runtimes. The browser talks to both containers.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: kueueviz-backend
  role: service
  program:
    name: kueueviz-backend
    version: 0.18.1
    releasedWith: kueue
    image: registry.k8s.io/kueue/kueueviz-backend:v{n}
    entrypoint: []
  links: [kueue]
  envs:
  - {name: KUBECONFIG, value: $(kwok.kubeconfig)}
  - name: KUEUEVIZ_ALLOWED_ORIGINS
    value: http://localhost:$(kwok.hostPort kueueviz-frontend/http),http://127.0.0.1:$(kwok.hostPort kueueviz-frontend/http)
  ports: [{name: http, port: 8080}]
  freePorts: true
- name: kueueviz-frontend
  role: service
  optionsName: kueueviz
  program:
    name: kueueviz-frontend
    version: 0.18.1
    releasedWith: kueue
    image: registry.k8s.io/kueue/kueueviz-frontend:v{n}
    entrypoint: []
  links: [kueueviz-backend]
  envs:
  - {name: REACT_APP_WEBSOCKET_URL, value: "ws://localhost:$(kwok.hostPort kueueviz-backend/http)"}
  # The image ignores this variable. It mounts the file from which the page reads that address.
  - {name: ENV_FILE, value: $(kwok.file kueueviz-env.js /app/build/env.js)}
  files:
    kueueviz-env.js: |
      window.env = {
        VITE_WEBSOCKET_URL: "ws://localhost:$(kwok.hostPort kueueviz-backend/http)",
        REACT_APP_WEBSOCKET_URL: "ws://localhost:$(kwok.hostPort kueueviz-backend/http)",
      };
  ports: [{name: http, port: 8080}]
  freePorts: true
  health: {scheme: http, port: http, path: /}
