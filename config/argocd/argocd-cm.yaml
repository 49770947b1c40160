# Argo CD's health check for every Federated* kind. See docs/rollouts.md#gitops-tools.
data:
  resource.customizations: |
    "types.kubefed.io/Federated*":
      health.lua: |
        local metadata, status = obj.metadata, obj.status or {}

        local function current(kind)
          for _, condition in ipairs(status.conditions or {}) do
            local observed = condition.observedGeneration or status.observedGeneration
            if condition.type == kind and observed == metadata.generation then
              return condition
            end
          end
        end

        local function quote(health, condition)
          return {status = health, message = condition.message or condition.reason}
        end

        local ready, stalled = current("Ready"), current("Stalled")
        if ready == nil then
          return {status = "Progressing", message = "the controller has not reported on this generation"}
        elseif stalled ~= nil and stalled.status == "True" then
          return quote("Degraded", stalled)
        elseif ready.status == "True" then
          return quote("Healthy", ready)
        elseif ready.reason == "RolloutPaused" or ready.reason == "RolloutAwaitingApproval"
            or (obj.spec or {}).suspend then
          return quote("Suspended", ready)
        end
        return quote("Progressing", ready)
