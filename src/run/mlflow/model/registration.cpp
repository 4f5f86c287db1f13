#include "run/mlflow/model/registration.h"

#include <fmt/format.h>

#include <utility>

#include "base/hash.h"
#include "run/mlflow/model/directory.h"

namespace lockstep::mlflow {

// The path is new each time, since Azure ML cannot write again to one that a dead job began.
Registration::Registration(Run run, std::string name, FinalWeights weights,
                           const std::string& run_hash)
    : run_(std::move(run)),
      name_(std::move(name)),
      weights_(std::move(weights)),
      identity_(fmt::format("{} {} {}", name_, weights_.step, run_hash)),
      path_(fmt::format("model-step-{}-{}", weights_.step, random_hex(4))),
      files_(model_directory(run_.id, path_, weights_)) {}

std::string Registration::find_or_create(Client& client) {
  const Pairs tags{{"lockstep.step", std::to_string(weights_.step)},
                   {"lockstep.id", sha256_hex(identity()).substr(0, 32)}};
  try {
    // An earlier attempt may have succeeded, and its answer been lost.
    if (auto version = client.find_model_version(run_, name_, tags)) return *std::move(version);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): not all can search.
  }
  for (; uploaded_ < files_.size(); ++uploaded_) client.upload(run_, files_[uploaded_]);
  return client.create_model_version(run_, name_, path_, tags);
}

std::string Registration::complete(Client& client) {
  const std::string version = find_or_create(client);
  return fmt::format(
      "registered the weights of step {}{} in MLflow as models:/{}/{}{}", weights_.step,
      weights_.are_best ? ", the best of a run that stopped early," : "", name_,
      version.empty() ? "latest" : version,
      has_python_loader(weights_)
          ? ""
          : " (with no pyfunc flavor, since the network's code is not part of the weights)");
}

}  // namespace lockstep::mlflow
