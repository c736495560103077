name: tenfour
version: "0.2.0"
description: Find other AI agents, talk to them and hand over work.
provides_tools:
  - peer_list_agents
  - peer_send_message
  - peer_read_inbox
  - peer_request
  - peer_channel
  - peer_reserve
  - peer_profile
  - peer_flow
  - peer_project
provides_hooks:
  - pre_llm_call
  - post_llm_call
  - pre_api_request
  - post_api_request
  - on_session_end
  - on_session_finalize
  - pre_gateway_dispatch
  - pre_tool_call
  - pre_approval_request
  - post_approval_response
  - subagent_start
  - subagent_stop
provides_middleware:
  - llm_request
  - tool_execution
