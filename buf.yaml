version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_ENUM_VALUE
    - COMMENT_FIELD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # The API is resource-oriented: Get, Create and Update return the resource itself.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    # The link's two directions are named for who speaks.
    RPC_REQUEST_STANDARD_NAME:
      - proto/towline/agent/v1/agent.proto
      - proto/towline/peer/v1/peer.proto
breaking:
  use:
    - FILE
