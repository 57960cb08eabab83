apiVersion: example.setpoint.dev/v1
kind: Bucket
metadata:
  name: photos
spec:
  replicas: 2
  files:
    index.html: <h1>Photos</h1>
