apiVersion: v2
name: shop
description: A stateful web shop behind a load balancer
version: 0.1.0
