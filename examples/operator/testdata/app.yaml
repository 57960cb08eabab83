apiVersion: example.setpoint.dev/v1
kind: App
metadata:
  name: a
spec:
  image: nginx:1.27-alpine
