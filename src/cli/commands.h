#pragma once
#include <string>
#include <vector>

/// One function for each subcommand. Each takes the arguments after the subcommand's name, answers
/// --help itself, and returns the exit status or throws Error.
namespace lockstep::cli {

int run_train(const std::vector<std::string>& arguments);
int run_predict(const std::vector<std::string>& arguments);
int run_test(const std::vector<std::string>& arguments);
int run_report(const std::vector<std::string>& arguments);
int run_status(const std::vector<std::string>& arguments);
int run_logs(const std::vector<std::string>& arguments);
int run_inspect(const std::vector<std::string>& arguments);
int run_export(const std::vector<std::string>& arguments);
int run_sync(const std::vector<std::string>& arguments);
int run_env(const std::vector<std::string>& arguments);
int run_run(const std::vector<std::string>& arguments);
int run_submit(const std::vector<std::string>& arguments);
int run_wait(const std::vector<std::string>& arguments);
int run_sweep(const std::vector<std::string>& arguments);
int run_cancel(const std::vector<std::string>& arguments);
int run_doctor(const std::vector<std::string>& arguments);

}  // namespace lockstep::cli
