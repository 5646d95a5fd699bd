# For the team in the namespace shop, which owns the names that begin with "shop.".
apiVersion: guichet.dev/v1
kind: Topic
metadata:
  name: shop.orders
  namespace: shop
spec:
  clusterRef: {name: main, namespace: platform}
  partitions: 6
---
apiVersion: guichet.dev/v1
kind: ShareGroup
metadata:
  name: shop.billing
  namespace: shop
spec:
  clusterRef: {name: main, namespace: platform}
  topics: [shop.orders, prices]
---
# Its Secret is named app, and has the login shop_app.
apiVersion: guichet.dev/v1
kind: BrokerUser
metadata:
  name: app
  namespace: shop
spec:
  clusterRef: {name: main, namespace: platform}
  produce: [shop.orders]
  consume:
    - {group: shop.billing, topics: [shop.orders, prices]}
