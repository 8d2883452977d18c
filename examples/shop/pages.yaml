apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: |
    <!doctype html>
    <title>Shop</title>
    <h1>The shop is open</h1>
